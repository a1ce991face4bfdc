dsec_folder(store USES os)
