"""What a repo's settings allow: protected branches, checks and access rules."""
