"""The only package that the CLI and the server call.

`Hub` is the documented Python API, composed of one mixin per topic. The services hold the rest: `views` has the web
page's view models, `datahub` has Data Hub's REST operations, and `users` has user administration.
"""
