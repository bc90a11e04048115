"""Tables outside the read models. Each keeps its cursors itself, in the commit of its rows."""
