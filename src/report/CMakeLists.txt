braid_folder(report USES config saving)
braid_embed(braid_report style.inc style.css)
