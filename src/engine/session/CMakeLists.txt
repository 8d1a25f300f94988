braid_folder(session USES generate export)
