"""This package resumes Transformers and Lightning, through `resume: auto` or a callback."""
