"""The simulator: from a recipe to each sample's conditions, fading and received slot."""
