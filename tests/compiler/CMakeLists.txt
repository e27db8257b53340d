td_add_folder(expanders)
td_add_folder(random)
