"""Vecchia's approximation, which conditions each row on its nearest neighbours."""
