"""What is wrong with the images themselves: copies, leaks, outliers, and blank, dark or blurry ones."""
