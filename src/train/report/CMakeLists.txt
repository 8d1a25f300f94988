braid_folder(report USES config storage)
braid_embed(braid_report style.inc style.css)
