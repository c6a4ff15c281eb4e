"""What training and serving share: text analysis, bundles, the store and the engine."""
