"""What the drop-ins for other libraries have in common."""
