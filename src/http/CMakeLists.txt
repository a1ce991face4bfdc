dsec_folder(http USES async)
