"""What runs inside the user's process. Nothing here may break it."""
