"""The S3 gateway: a bucket is a repo, and a key is `REF/PATH`. It keeps no state of its own."""
