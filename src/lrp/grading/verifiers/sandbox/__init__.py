"""Run the code of an answer under bubblewrap, with no network and no host files."""
