from sparrec.data.matrices import liked_matrix as liked_matrix
