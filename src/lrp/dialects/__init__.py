"""All that knows Chat, Responses and Messages: read a request, read an answer, translate."""
