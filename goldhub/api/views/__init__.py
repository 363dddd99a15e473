"""The web page's view models, one service per screen."""
