"""The kinds of step that every form is built from, and the gates that judge them."""
