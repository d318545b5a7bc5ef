"""The charts of a verdict, as plotly figures and as one static picture."""
