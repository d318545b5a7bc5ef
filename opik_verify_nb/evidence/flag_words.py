"""The ways in which a cell says true or false, in lower case."""

# Spreadsheets write booleans in the user's language.
_YES = ("true", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar", "yes", "y", "t")
NO = ("false", "falsch", "faux", "falso", "onwaar", "no", "n", "f", "0", "0.0", "0,0")
TRUE = (*_YES, "1", "1.0", "1,0", "pass", "passed", "✓", "✔", "✅")
FALSE = (*NO, "fail", "failed", "✗", "✘", "❌")
