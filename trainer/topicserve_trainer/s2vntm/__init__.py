"""S2vNTM: topics from seed keywords (Xu et al., "Semi-supervised vMF Neural Topic Modeling")."""
