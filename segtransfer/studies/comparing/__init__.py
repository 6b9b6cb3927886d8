"""Compare groups of animals or patients, from a batch's folder or from any table."""
