"""One HTML file on a predictor: its guarantee, what that assumes, and how it did on some rows.

``page`` and the modules behind it need matplotlib, so they are imported only to write a report.
"""
