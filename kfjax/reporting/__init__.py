"""The HTML report. `report.py` runs `analyses.py`, and then `exports.py` and `page.py` write the files.

The page's words come from `overview.py` (the data), `prose.py` (the results) and `methods.py`.
"""
