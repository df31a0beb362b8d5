"""Any model behind HTTP. It needs the extra `serve`."""
