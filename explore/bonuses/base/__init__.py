"""What a family of bonuses shares."""
