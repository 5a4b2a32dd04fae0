"""Views of results: terminal text, documents, plots and pages."""
