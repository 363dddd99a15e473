"""The version of the serialized `auto` model. A hub never loads another version: it trains a new model."""

MODEL_FORMAT = 4
