"""Profile, adjusted and bootstrap intervals."""
