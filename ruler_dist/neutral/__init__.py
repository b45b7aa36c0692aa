"""The neutral score: its weights, the correction for proxies, and the wrappers that give it."""
