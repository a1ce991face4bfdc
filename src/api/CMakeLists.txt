dsec_folder(api USES node http LIBRARIES Boost::json)
