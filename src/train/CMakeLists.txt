braid_folder(train USES tasks plan report)
