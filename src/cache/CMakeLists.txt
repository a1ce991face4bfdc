dsec_folder(cache USES async image agent)
