"""Image formats. JPEG has a native path; what is here serves all the others."""
