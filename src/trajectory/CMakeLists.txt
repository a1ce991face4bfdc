dsec_folder(trajectory USES agent)
