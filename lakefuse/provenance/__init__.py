"""What each file was made from: recorded as programs open files, stored with commits, and queried."""
