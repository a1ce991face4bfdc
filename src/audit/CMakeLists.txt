dsec_folder(audit USES backend)
