"""The private Ray, and all use of Ray's private names. Check it when Ray is upgraded."""
