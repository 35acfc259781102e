"""Why a posterior is not identified, for any NumPyro model.

`sampling` makes `Evidence`; `density` and `survey` turn it into what the searches share; `ridges`, `modes`,
`edges` and `silence` each look for one kind of fault; and `examination` gathers what they find.
"""
