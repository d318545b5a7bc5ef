"""Text, Markdown, HTML, plots and the widget. Views format; they never compute."""
