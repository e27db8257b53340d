td_add_folder(compile)
