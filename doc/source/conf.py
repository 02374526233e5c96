project = "nova-mig"
extensions = ["oslo_config.sphinxext", "reno.sphinxext"]
highlight_language = "text"
