"""Where data came from: provenance, family trees and their integrity."""
