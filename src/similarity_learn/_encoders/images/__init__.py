"""From images to local descriptors."""
