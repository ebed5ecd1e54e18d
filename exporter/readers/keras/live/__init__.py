"""Live models. Functional ones are walked; the rest are traced without computing."""
