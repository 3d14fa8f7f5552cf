"""One analysis of a table, and the forms in which it is shown: text, data files and a page.

The modules are not imported here, so that printing a table does not load matplotlib.
"""
