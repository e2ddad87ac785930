"""Files in: folders, label tables, images and splits."""
