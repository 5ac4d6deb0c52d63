"""The stored records: their form, and reading them back."""
