dsec_folder(os USES base)
