"""The operations and response shapes of Data Hub's and MarkLogic's REST APIs."""
