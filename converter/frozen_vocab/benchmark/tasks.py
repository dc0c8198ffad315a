"""Requests on which drafting is measured. A draft is right far more often in code than in prose."""

_NOTE = (
    "Our team met on Monday to plan the move to the new office. The movers will arive at eight in the morning, so "
    "every desk must be cleared the night before. Please label each box with your name and your floor. The kitchen "
    "will be closed until Wednesday, and the old badges will stop working at the end of the month. If you need a "
    "parking space, tell the front desk before Friday. Visitors should keep using the old address until we announce "
    "that the reception is open."
)

TASKS = {
    "prose": "Write an essay on why people have always liked to live beside rivers.",
    "code": "Write a Python class for a binary search tree, with methods to insert, find and delete a key.",
    "editing": f"Repeat this note word for word, correcting only its spelling:\n\n{_NOTE}",
}
