td_add_folder(cli)
