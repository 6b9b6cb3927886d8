"""The support vector machines, as estimators on tables. Nothing here knows of images."""
